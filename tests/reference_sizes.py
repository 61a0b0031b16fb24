"""The detectors' sizes, worked out by hand from their kernels and channels."""

D1_WEIGHTS = 3 * 3 * (3 * 8 + 8 * 16 + 16 * 32)  # Each is used once for each pixel.
D1_BIASES = 8 + 16 + 32
LITE_MACS_AT_32 = 30 * 30 * 27 * 4 + 4  # Four unpadded filters, and the head.

"""A detector and a radio together: RobustEdge's Equations 3 and 4, and what follows from them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.checks import check_amount, check_share, check_whole
from hwmodel.dataflows import quotient
from hwmodel.energy import PJ_PER_MJ, PJ_PER_UJ, with_early_exit
from hwmodel.platforms import Board, Platform, check_platform

PLACEMENTS = ("none", "cloud", "edge")
"""Where a detector may run: nowhere, in the cloud, or on the edge device."""
_BYTES_PER_PIXEL = 3
_PRICED_SIDE = 32


class Flow(NamedTuple):
    """What the detector does with one kind of image, such as natural or adversarial ones.

    Attributes:
      exit_fractions: [..., layers], the share of the images that leave at each layer.
      pass_rate: [...], the share that it lets through to be sent.
    """

    exit_fractions: ArrayLike
    pass_rate: ArrayLike


class Radio(NamedTuple):
    """The cost of sending uncompressed 8-bit RGB images of one size.

    Attributes:
      send_pj: the energy to send one image.
      send_ms: the time to send one image.
      places: how many images the radio's queue holds, counting the one being sent.
    """

    send_pj: Array
    send_ms: Array
    places: Array


class SystemEnergy(NamedTuple):
    """The energy of the average image in mixed traffic, by where it is spent.

    Attributes:
      detection_pj: detection on the device.
      natural_transmission_pj: sending natural images, weighted by their share of the traffic.
      adversarial_transmission_pj: the same for adversarial ones.
      cloud_detection_pj: detection in the cloud.
    """

    detection_pj: Array
    natural_transmission_pj: Array
    adversarial_transmission_pj: Array
    cloud_detection_pj: Array

    @property
    def device_pj(self) -> Array:
        """What the device spends: its detection and all sending."""
        return self.detection_pj + self.natural_transmission_pj + self.adversarial_transmission_pj

    @property
    def total_pj(self) -> Array:
        """What the device and the cloud's detector spend together."""
        return self.device_pj + self.cloud_detection_pj


def radio(platform: Platform | Board, image_size: ArrayLike) -> Radio:
    """The platform's Radio for square images with a side of `image_size` pixels.

    It is scaled from the platform's figures for 32x32. A Platform's energy grows with the side, and
    a Board's with the pixels.
    """
    check_platform(platform)
    check_whole("image_size", image_size)
    side = jnp.asarray(image_size, float)
    image_bytes = _BYTES_PER_PIXEL * side**2
    if isinstance(platform, Board):
        send_ms = platform.transmit_ms * (side / _PRICED_SIDE) ** 2
        send_pj = platform.supply_v * platform.wifi_ma * send_ms * PJ_PER_UJ
    else:
        send_ms = 8 * image_bytes / (1000 * platform.link_mbps)
        # Table I doubles the price from 32 to 64 pixels, so it is taken to grow with the side.
        send_pj = side / _PRICED_SIDE * platform.transmit_mj * PJ_PER_MJ
    places = quotient(platform.wifi_queue_bytes, image_bytes)
    return Radio(jnp.asarray(send_pj), jnp.asarray(send_ms), places)


def mixed(natural: Flow, adversarial: Flow, adversarial_share: ArrayLike) -> Flow:
    """The Flow of traffic in which `adversarial_share` of the images are adversarial."""
    check_share("adversarial_share", adversarial_share)
    for flow in (natural, adversarial):
        check_share("pass_rate", flow.pass_rate)
    share = jnp.asarray(adversarial_share)
    return Flow(
        (1 - share[..., None]) * natural.exit_fractions
        + share[..., None] * adversarial.exit_fractions,
        (1 - share) * natural.pass_rate + share * adversarial.pass_rate,
    )


def system_energy(
    layer_pj: ArrayLike,
    send_pj: ArrayLike,
    natural: Flow,
    adversarial: Flow,
    adversarial_share: ArrayLike,
    placement: str = "edge",
) -> SystemEnergy:
    """The energy to detect and send the average image of mixed traffic: RobustEdge's Equation 3.

    Args:
      layer_pj: [..., layers], each detector layer's energy for one image, as from `cost`.
      send_pj: the energy to send one image, as from `radio`.
      natural: the detector's exits and pass rate on natural images.
      adversarial: the same on adversarial ones.
      adversarial_share: their share of all images, from 0 to 1.
      placement: one of PLACEMENTS. A detector on the `edge` sends only what it passes. Otherwise
        every image is sent.
    """
    if placement not in PLACEMENTS:
        raise ValueError(f"unknown placement {placement!r}; choose from {', '.join(PLACEMENTS)}")
    check_amount("send_pj", send_pj)
    share, on_edge = jnp.asarray(adversarial_share), placement == "edge"
    detection_pj = with_early_exit(layer_pj, mixed(natural, adversarial, share).exit_fractions)
    return SystemEnergy(
        detection_pj * on_edge,
        (1 - share) * (natural.pass_rate if on_edge else 1) * send_pj,
        share * (adversarial.pass_rate if on_edge else 1) * send_pj,
        detection_pj * (placement == "cloud"),
    )


def break_even_share(
    layer_pj: ArrayLike, send_pj: ArrayLike, natural: Flow, adversarial: Flow
) -> Array:
    """The share of adversarial images above which an edge detector saves more than it spends.

    It is NaN if there is no such share. A natural image that the detector drops is a mistake, and
    does not count as a saving. The arguments are as in `system_energy`.
    """
    check_amount("send_pj", send_pj)
    check_share("pass_rate", adversarial.pass_rate)
    spent = with_early_exit(layer_pj, natural.exit_fractions)
    blocked_pj = (1 - jnp.asarray(adversarial.pass_rate)) * send_pj
    saved = blocked_pj - with_early_exit(layer_pj, adversarial.exit_fractions)
    return jnp.where(saved > 0, spent / (spent + saved), jnp.nan)


def battery_hours(
    platform: Platform | Board, frame_pj: ArrayLike, frames_per_s: ArrayLike, battery_wh: ArrayLike
) -> Array:
    """How long `battery_wh` lasts at `frame_pj` for each frame, plus the platform's idle power."""
    amounts = {"frame_pj": frame_pj, "frames_per_s": frames_per_s, "battery_wh": battery_wh}
    for name, amount in amounts.items():
        check_amount(name, amount)
    power_mw = platform.idle_mw + frame_pj / PJ_PER_MJ * frames_per_s
    return 1000 * jnp.asarray(battery_wh) / power_mw


def bearable_frames_per_s(
    radio: Radio, detection_ms: ArrayLike, pass_rate: ArrayLike = 1.0, loss: ArrayLike = 1e-3
) -> Array:
    """The steady frame rate that the detector and the radio's queue can keep up with.

    Frames pass the detector independently of each other. The rate follows from Kingman's bound on
    the backlog, so it errs low. If all frames pass, none is lost at this rate.

    Args:
      radio: the time to send an image, and the size of the queue.
      detection_ms: the detector's time for one frame.
      pass_rate: the share of frames that pass it and are sent.
      loss: the largest share of those that a full queue may drop.

    Returns:
      Frames a second, or 0 if the queue cannot hold one image.
    """
    check_amount("detection_ms", detection_ms)
    check_share("pass_rate", pass_rate)
    check_share("loss", loss)
    decay = -jnp.log(loss) / jnp.maximum(radio.places - 1, 1)
    sends_per_frame = jnp.log1p(pass_rate * jnp.expm1(decay)) / decay
    interval_ms = radio.send_ms * jnp.where(radio.places > 1, sends_per_frame, 1)
    return jnp.where(radio.places > 0, 1000 / jnp.maximum(interval_ms, detection_ms), 0)

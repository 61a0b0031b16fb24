"""The stages of `offgate audit`, its verdict and its report."""

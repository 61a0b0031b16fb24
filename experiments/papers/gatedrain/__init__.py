"""GateDrain's tables and figures: its queue, and its attacks on the gate."""

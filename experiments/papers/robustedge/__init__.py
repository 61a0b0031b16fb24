"""RobustEdge's tables and figures: its detection, and its energy."""

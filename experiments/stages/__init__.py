"""The steps of an audit. Each returns result rows; three of them are also commands."""

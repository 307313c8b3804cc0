"""The one train loop, and the objectives that it trains."""

"""The asyncio shell that gives a pure core its clock, its disk and its streams."""

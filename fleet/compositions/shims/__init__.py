"""Ready-made synthesizers around other tools."""

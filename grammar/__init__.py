"""The syntax: `atlas.lark`, and the tables that Lark makes of it."""

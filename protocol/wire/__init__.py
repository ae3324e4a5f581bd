"""The messages of docs/wire.md, the keys that guard them, and the client that sends them."""

"""The jobs behind the commands. Import each from its own module: only some of them need torch."""

"""What workflow authors call. It needs no Django: inside a run, each call is handed to the engine."""

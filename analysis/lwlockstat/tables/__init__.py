"""Tables: pure functions of a Summary. registry.py lists them and model.py says what one is."""

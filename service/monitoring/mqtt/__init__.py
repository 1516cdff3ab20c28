"""Status and events out, and signed commands in, through an MQTT broker."""

"""MQTT: the connection to a broker, and a venue for prices that another system publishes."""

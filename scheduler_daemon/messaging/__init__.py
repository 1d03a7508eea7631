"""The broker: endpoints, notifications and the client."""

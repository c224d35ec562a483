"""Where the settings come from that a network's shapes hide."""

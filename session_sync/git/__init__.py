"""All that knows git: objects, packs and transports."""

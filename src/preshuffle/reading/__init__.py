"""From a source's files to blocks of examples, each with its class, split and payload."""

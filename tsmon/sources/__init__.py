"""Where bytes come from: the local disk, or a host reached by ssh."""

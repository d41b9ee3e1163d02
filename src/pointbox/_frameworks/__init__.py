"""One adapter for each array library: a module with the names of `_core.framework.Framework`."""

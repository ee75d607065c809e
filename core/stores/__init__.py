"""Object stores. Each is a few requests behind `base.ObjectStorage`, made by its own client."""

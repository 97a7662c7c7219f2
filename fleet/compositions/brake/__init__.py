"""The deletion brake: holds a synthesis that would remove too much, until someone approves."""

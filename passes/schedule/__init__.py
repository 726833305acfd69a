"""The passes that carry out a schedule's directives. They leave plain loop nests, whatever the target."""

"""What passes attach to steps and errors for the views to draw: plain data, with no isl and no widgets."""

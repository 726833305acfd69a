"""Questions about a program that several passes, the simulator or the views ask. None of them changes it."""

"""Software pipelining: starting the loads of later iterations while this one computes."""

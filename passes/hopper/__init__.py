"""Skip this folder on a first reading: these passes only make a kernel faster, chiefly on Hopper (sm_90, the H100).

Hopper adds TMA, a unit that copies whole tiles, and `wgmma`, a matrix instruction that runs while the threads go on.
The passes here keep both busy. A program is right without any of them, and each says why when it declines.
"""

"""The polyhedral model, on top of the library isl. The schedule passes put their questions here.

A loop nest is seen as a set of integer points, its *iteration domain*, and each access as a map from those points to
the elements of an array. Dependences and footprints are then operations on sets and maps.
"""

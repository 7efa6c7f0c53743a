"""From a design to certified solutions for every fold and alpha. `loop` has the method."""

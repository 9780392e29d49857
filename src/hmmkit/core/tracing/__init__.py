"""NumPy formulas, recorded as tapes of elementary steps that the CPU engine plays on its vectors."""

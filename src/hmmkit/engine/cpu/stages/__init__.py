"""The steps that programs are made of. Each is a function of tiles, which the driver calls for a block of steps."""

"""The benchmark's driver: builds the allocators, runs the workers and presents what they measured."""

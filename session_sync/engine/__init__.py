"""The pure planner, and the cycle that carries a plan out."""

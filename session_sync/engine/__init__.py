"""The engine runs one sync: it observes both sides, makes a plan, applies the plan and saves the outcome."""

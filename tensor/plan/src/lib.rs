//! Internal to kvern: the back end interface, the planner and the reference interpreter.

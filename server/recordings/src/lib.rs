//! Reads recorded sessions and simulates people.

//! Internal to Ferry: no stable interface.

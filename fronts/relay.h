/* Lets a language binding stand between the engine and a callback in that language. */
#pragma once

#include <stdint.h>

typedef void (*Procedure)(void);

/* Each is called in place of one of the object's callbacks, with the same arguments and then two more: that callback,
 * and the state. An operation has one place, and an attribute key has two, for copying and deleting. An error handler
 * has one for each kind of object, and suits every kind whose place is filled. */
typedef Procedure Relays[4];
enum { ON_Comm, ON_File, ON_Win, ON_Session };

/* For an operation, error handler or key that has just been made. `release`, unless it is null, gets the state when
 * the object is gone. */
void ferry_relay(intptr_t handle, const Relays relays, void *state, void (*release)(void *));

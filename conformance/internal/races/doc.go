// Package races has the subjects Races and LostReplies, which order their races.
//
// A [Contest] is a call and the rivals that it races. For each step of the call in turn, a trial stops the call
// there, makes a rival's moves through another handle, and lets go. Package order must then find an order of all the
// calls in which the model gives the same results. A case plays some related contests in turn, on one store.
//
// A write that has no contest here is raced on its first example in the table of package op.
package races

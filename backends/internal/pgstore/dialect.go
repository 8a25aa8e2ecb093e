package pgstore

import "context"

// Dialect is what differs between the two databases.
type Dialect struct {
	// Expand fills a statement's placeholders:
	//
	//	{schema}       stands before a table's name
	//	{read_time}    the clock in milliseconds, as a statement began
	//	{write_time}   the clock in milliseconds, as late as it can be read
	//	{patience}     a true condition that makes the statement give up on a lock after a moment
	//	{lock}         ends a SELECT whose rows must not change before the write commits
	//	{lock_exists}  ends a SELECT whose rows must not be deleted before the write commits
	Expand func(statement string) string
	// Retry runs a statement again for as long as it loses to contention.
	Retry func(ctx context.Context, statement func() error) error
	// Step is how many rows a long deletion removes in one statement.
	Step int
	// Batch is how many lease keys go into one statement.
	Batch int

	Leases  LeaseStatements
	Grouped GroupedStatements
	// Sweeps each delete up to $3 rows of the topic named $1 with ID $2, if it is marked as
	// deleted, and select how many they found. They run in order, each until it finds none.
	Sweeps []string
	// DeleteGroup deletes up to $2 offsets of group $1 and selects how many it found.
	DeleteGroup string
	// DeleteSegments deletes the first $6 segments of partition $3 of topic $1 that end before $5,
	// if the CTE named turn has a row, and returns a row for each.
	DeleteSegments string
}

package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/metastore/metastore/internal/setup"
	"github.com/metastore/metastore/migrations"
)

const additionsTable = "metastore_additions"

// Add applies the additions that a database lacks. A store works without them, so the database's
// refusal is an error only under setup.Complete.
func (s Schema) Add(ctx context.Context, query Query, apply func([]Migration) error) error {
	err := s.add(ctx, query, apply)
	refused := ctx.Err() == nil && (errors.Is(err, fs.ErrPermission) || s.Refused(err))
	if refused && !setup.MustComplete(ctx) {
		return nil
	}
	return err
}

func (s Schema) add(ctx context.Context, query Query, apply func([]Migration) error) error {
	missing, err := s.missingAdditions(ctx, query)
	if err != nil {
		return fmt.Errorf("cannot read which additions the store has, in the table %s: %w", additionsTable, err)
	}
	for len(missing) > 0 {
		failure := apply(missing)
		if failure == nil {
			break
		}
		// The files may have failed because a racing process applied some of them first.
		left, err := s.missingAdditions(ctx, query)
		if err != nil || len(left) >= len(missing) {
			return fmt.Errorf("cannot apply the addition %s: %w", missing[0].Name, failure)
		}
		missing = left
	}
	return nil
}

// missingAdditions returns the additions that are not recorded, or that have lost a table. It
// ignores the numbers that a later release has recorded.
func (s Schema) missingAdditions(ctx context.Context, query Query) ([]Migration, error) {
	all, err := readMigrations(migrations.Additions, "additions/"+s.Dialect)
	if err != nil {
		return nil, err
	}
	columns, err := Collect(ctx, query, Value[string], s.ListColumns, s.Args...)
	if err != nil || !hasTable(columns, additionsTable) {
		return all, err
	}
	recorded, err := Collect(ctx, query, Value[int], `SELECT number FROM {schema}`+additionsTable)
	if err != nil {
		return nil, err
	}
	lost := func(table string) bool { return !hasTable(columns, table) }
	var missing []Migration
	for i, addition := range all {
		if !slices.Contains(recorded, i+1) || slices.ContainsFunc(addition.Creates, lost) {
			missing = append(missing, addition)
		}
	}
	return missing, nil
}

// Package migrations embeds the SQL that makes a store: a folder per dialect, and in it a numbered
// file per format version. Open applies what is missing. Each file also says how to apply it by
// hand, for use with migrate=false. A released file is never edited.
//
// The files under additions are numbered apart from the format. They make tables that only some
// calls need, and that code which does not know them can ignore.
package migrations

import "embed"

// FS holds the files, as in "postgres/001_topics.sql".
//
//go:embed */*.sql
var FS embed.FS

// Additions holds the additions, as in "additions/postgres/001_notifications.sql".
//
//go:embed additions/*/*.sql
var Additions embed.FS

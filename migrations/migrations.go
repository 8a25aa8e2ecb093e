// Package migrations embeds the SQL that makes a store: a folder per dialect, and in it a numbered
// file per format version. Open applies what is missing. Each file also says how to apply it by
// hand, for use with migrate=false. A released file is never edited.
package migrations

import "embed"

// FS holds the files, as in "postgres/001_topics.sql".
//
//go:embed */*.sql
var FS embed.FS

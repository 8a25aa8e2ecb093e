package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Replication says whether a PostgreSQL primary's commits wait for its standby.
type Replication int

const (
	// Asynchronous commits do not wait, so a failover can lose acknowledged writes.
	Asynchronous Replication = iota
	// Synchronous commits wait until the standby has stored them, though not until it has replayed
	// them. They survive a failover, and hang while the standby is down.
	Synchronous
)

// Standby starts a streaming standby of a running PostgreSQL server. It serves reads.
func (s *Server) Standby(ctx context.Context, replication Replication) (*Server, error) {
	standby, err := postgresNode(filepath.Dir(s.command[0]))
	if err != nil {
		return nil, err
	}
	standby.Version = s.Version
	if err := standby.Follow(ctx, s, replication); err != nil {
		return nil, errors.Join(err, standby.Close())
	}
	return standby, nil
}

// Follow makes a PostgreSQL server, running or not, a standby of another. It keeps its address,
// and its data is replaced by a copy of the primary's.
func (s *Server) Follow(ctx context.Context, primary *Server, replication Replication) error {
	s.end(s.quit)
	if s.process != nil && !s.process.ProcessState.Exited() {
		// A killed server leaves its shared memory behind, until it next runs on the same data. This
		// mode takes no connections. If it fails, that memory is all that is lost.
		_, _ = s.run(ctx, s.command[0], "--single", "-D", "data", "-c", "fsync=off", "postgres")
	}
	if err := os.RemoveAll(filepath.Join(s.dir, "data")); err != nil {
		return err
	}
	name := "standby_" + port(s.Address)
	_, err := s.run(ctx, filepath.Join(filepath.Dir(s.command[0]), "pg_basebackup"), "--pgdata=data", "--write-recovery-conf",
		"--checkpoint=fast", "--no-sync", "--no-manifest", "--dbname="+postgresDSN(primary.Address, "&application_name="+name))
	if err != nil {
		return err
	}
	if err := s.Start(ctx); err != nil {
		return err
	}
	state := "async"
	if replication == Synchronous {
		state = "sync"
		if err := primary.setSynchronousStandby(ctx, name); err != nil {
			return err
		}
	}
	return primary.awaitThat(ctx, primary.affirms(fmt.Sprintf(`SELECT count(*) > 0 FROM pg_stat_replication
		WHERE application_name = '%s' AND state = 'streaming' AND sync_state = '%s'`, name, state)))
}

// setSynchronousStandby has the server's commits wait for the standby of a name, or for none if it is empty.
func (s *Server) setSynchronousStandby(ctx context.Context, name string) error {
	if err := execSQL(ctx, s.DSN, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'", "SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return s.awaitThat(ctx, s.affirms("SELECT current_setting('synchronous_standby_names') = '"+name+"'"))
}

// CatchUp waits until a standby has replayed all that its primary has committed so far.
func (s *Server) CatchUp(ctx context.Context, primary *Server) error {
	position, err := querySQL[string](ctx, primary.DSN, "SELECT pg_current_wal_flush_lsn()::text")
	if err != nil {
		return err
	}
	return s.awaitThat(ctx, s.affirms("SELECT pg_last_wal_replay_lsn() >= '"+position+"'"))
}

// PauseReplay freezes what a standby's readers see. It still stores what the primary sends.
func (s *Server) PauseReplay(ctx context.Context) error {
	if err := execSQL(ctx, s.DSN, "SELECT pg_wal_replay_pause()"); err != nil {
		return err
	}
	return s.awaitThat(ctx, s.affirms("SELECT pg_get_wal_replay_pause_state() = 'paused'"))
}

// ResumeReplay undoes PauseReplay.
func (s *Server) ResumeReplay(ctx context.Context) error {
	return execSQL(ctx, s.DSN, "SELECT pg_wal_replay_resume()")
}

// Promote makes a standby a primary, once it has replayed all that it has stored. Its connections
// stay open. The old primary is left as it is, so kill it first.
func (s *Server) Promote(ctx context.Context) error {
	if err := s.setSynchronousStandby(ctx, ""); err != nil { // the setting may have been copied with the data
		return err
	}
	if err := execSQL(ctx, s.DSN, "SELECT pg_promote(wait => false)"); err != nil {
		return err
	}
	return s.awaitThat(ctx, s.affirms("SELECT NOT pg_is_in_recovery()"))
}

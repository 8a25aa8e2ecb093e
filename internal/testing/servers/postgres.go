package servers

import (
	"context"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// postgresPassword has the characters that break careless DSN handling.
const postgresPassword = "s3cr?e#t%pa@ss/w0rd"

// Postgres starts PostgreSQL: the machine's own programs if it has them, or else conda-forge's.
func Postgres(ctx context.Context) (*Server, error) {
	bin, err := postgresPrograms(ctx)
	if err != nil {
		return nil, err
	}
	s, err := postgresNode(bin)
	if err != nil {
		return nil, err
	}
	err = os.WriteFile(filepath.Join(s.dir, "password"), []byte(postgresPassword), 0o644)
	// The tests make thousands of connections, and SCRAM is slow by design. So the main role has an MD5
	// password, and only those that tests create have SCRAM.
	if err == nil { // with a collation that is not bytewise, as users have
		_, err = s.run(ctx, filepath.Join(bin, "initdb"), "--pgdata=data", "--username=metastore", "--pwfile=password",
			"--auth=md5", "--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US", "--no-sync")
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s.boot(ctx, s.command[0], "--version")
}

// postgresNode returns a server that has no data yet.
func postgresNode(bin string) (*Server, error) {
	s, err := newServer("postgres", true)
	if err != nil {
		return nil, err
	}
	s.DSN = postgresDSN(s.Address, "")
	s.quit = syscall.SIGQUIT // unlike SIGKILL, it frees the shared memory
	s.ready = s.answers("SELECT true")
	s.command = []string{filepath.Join(bin, "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port(s.Address),
		"-c", "unix_socket_directories=", "-c", "max_connections=400", "-c", "password_encryption=scram-sha-256"}
	return s, nil
}

func postgresDSN(address, params string) string {
	dsn := url.URL{Scheme: "postgres", User: url.UserPassword("metastore", postgresPassword), Host: address, Path: "/postgres", RawQuery: "sslmode=disable" + params}
	return dsn.String()
}

// postgresPrograms wants version 15 or later, the first whose initdb takes an ICU collation.
func postgresPrograms(ctx context.Context) (string, error) {
	candidates, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if onPath, err := exec.LookPath("postgres"); err == nil {
		if resolved, err := filepath.EvalSymlinks(onPath); err == nil {
			candidates = append(candidates, resolved)
		}
	}
	for _, program := range slices.Backward(candidates) {
		out, _ := exec.CommandContext(ctx, program, "--version").Output()
		major, _, _ := strings.Cut(versionNumber.FindString(string(out)), ".")
		_, err := os.Stat(filepath.Join(filepath.Dir(program), "initdb"))
		if n, _ := strconv.Atoi(major); n >= 15 && err == nil {
			return filepath.Dir(program), nil
		}
	}
	return conda(ctx, "postgresql=18.6")
}

func connectSQL(ctx context.Context, dsn string) (*pgx.Conn, error) {
	_, rest, _ := strings.Cut(dsn, ":")
	return pgx.Connect(ctx, "postgres:"+rest)
}

// querySQL runs a query of one value.
func querySQL[T bool | string](ctx context.Context, dsn, query string) (answer T, err error) {
	conn, err := connectSQL(ctx, dsn)
	if err != nil {
		return answer, err
	}
	err = conn.QueryRow(ctx, query).Scan(&answer)
	return answer, errors.Join(err, conn.Close(ctx))
}

// execSQL runs statements in turn, each in a transaction of its own.
func execSQL(ctx context.Context, dsn string, statements ...string) error {
	conn, err := connectSQL(ctx, dsn)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err = conn.Exec(ctx, statement); err != nil {
			break
		}
	}
	return errors.Join(err, conn.Close(ctx))
}

// affirms returns a check that the server at s.DSN answers a query with true.
func (s *Server) affirms(query string) func(context.Context) error {
	return func(ctx context.Context) error {
		holds, err := querySQL[bool](ctx, s.DSN, query)
		if err == nil && !holds {
			err = errors.New("not true yet: " + query)
		}
		return err
	}
}

// answers returns a check that the server at s.DSN can run a query.
func (s *Server) answers(query string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := querySQL[bool](ctx, s.DSN, query)
		return err
	}
}

package metastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const secretName = `(?:[a-z_]*(?:password|passwd|token|secret)|pwd|pass|secret_?(?:access_?)?key)`

var (
	secretParameter = regexp.MustCompile(`(?i)^` + secretName + `$`)
	// secretInValue finds a secret's name=value behind a separator that is not the URL's.
	secretInValue = regexp.MustCompile(`(?i)[;&?,\s](` + secretName + `)\s*=`)
	// secretInPlace also finds one that is the whole last part of a path.
	secretInPlace = regexp.MustCompile(`(?i)[;&?,\s](` + secretName + `)\s*=|(?:^|/)(` + secretName + `)=[^/]*$`)
	// credentialsInPath finds a URL's user:password@ in what is taken for a file's path.
	credentialsInPath = regexp.MustCompile(`(?:^|//)([^/\\:@]*:)[^/\\].*@`)
	// credentialsAsName finds a user:password@ that a third slash or an encoded colon has made into a name.
	credentialsAsName = regexp.MustCompile(`^(?:///([^/:@]+):|//([^/:@]+)%3[Aa])[^/:]*@`)
	urlPassword       = regexp.MustCompile(`^(//[^/?:]*):[^/?]*@`)
)

// straySecret is a password or token that a mistyped DSN has made part of something that errors
// repeat, such as the name of a database, a user or a file.
type straySecret struct {
	// label is the text that leads up to the secret.
	label string
	// inPlace is true if the secret is part of the name of the store's place.
	inPlace bool
}

const straySecretAdvice = `seems to hold a password or token where it is not read as one; parameters start with "?" and are joined by "&", ` +
	`as in postgres://host/db?user=NAME&password=SECRET or consul://host/prefix?token=SECRET, and a SQLite file takes no credentials`

// findStraySecret looks through what follows a DSN's scheme.
func findStraySecret(scheme, rest string) (secret straySecret, found bool) {
	place, query, _ := strings.Cut(rest, "?")
	if scheme != "sqlite" {
		if match := credentialsAsName.FindStringSubmatch(place); match != nil {
			secret, found = straySecret{label: unescape(match[1]+match[2]) + ":"}, true
		}
		place = unescape(urlPassword.ReplaceAllString(place, "$1@"))
	} else if match := credentialsInPath.FindStringSubmatch(place); match != nil {
		return straySecret{label: match[1], inPlace: true}, true
	}
	if match := secretInPlace.FindStringSubmatch(place); match != nil {
		return straySecret{label: match[1] + match[2], inPlace: true}, true
	}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if match := secretInValue.FindStringSubmatch(unescape(value)); match != nil && !secretParameter.MatchString(name) && !secret.inPlace {
			secret, found = straySecret{label: match[1], inPlace: name == "schema"}, true
		}
	}
	return secret, found
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// guard returns an Opener whose errors repeat nothing of the backend's, and which makes no store
// under a name that holds the secret. A store that is already there stays in use, because opening
// another would give each partition a second owner.
func (s straySecret) guard(open Opener) Opener {
	return func(ctx context.Context, dsn string, opts Options) (backend MetadataStore, err error) {
		if s.inPlace {
			backend, err = open(ctx, withoutMigration(dsn), opts)
			if closer, ok := backend.(io.Closer); ok && err == nil {
				err = closer.Close()
			}
		}
		if err == nil {
			backend, err = open(ctx, dsn, opts)
		}
		switch {
		case err == nil:
			slog.WarnContext(ctx, "metastore: the DSN is used as it is written, but "+straySecretAdvice)
			return backend, nil
		case errors.Is(err, ErrUnavailable) || ctx.Err() != nil: // a store may be there
			return nil, fmt.Errorf("%w: the cause is withheld, because the DSN %s", ErrUnavailable, straySecretAdvice)
		}
		return nil, invalid("DSN", straySecretAdvice)
	}
}

// withoutMigration returns a built-in backend's DSN with migrate=false.
func withoutMigration(dsn string) string {
	place, query, _ := strings.Cut(dsn, "?")
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool { return pair == "" || strings.HasPrefix(pair, "migrate=") })
	return place + "?" + strings.Join(append(pairs, "migrate=false"), "&")
}

// withhold cuts an error's message short where the secret could start.
func (s straySecret) withhold(err error) error {
	if s.label == "" {
		return err
	}
	before, _, found := strings.Cut(err.Error(), s.label)
	if !found {
		return err
	}
	return &withheldError{message: before + s.label + "... (the rest may hold a secret)", cause: err}
}

type withheldError struct {
	message string
	cause   error
}

func (e *withheldError) Error() string { return e.message }
func (e *withheldError) Unwrap() error { return e.cause }

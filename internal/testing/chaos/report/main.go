// Command report is behind "make chaos". It runs go test with its own arguments, keeps the whole
// output in a file, and ends with a table of the runs that passed and one of the failures.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	log, err := os.CreateTemp("", "metastore-chaos-*.log")
	if err != nil {
		return err
	}
	where := "The full output is in " + log.Name()
	fmt.Println(where) // at the start too, for a run that is interrupted
	defer fmt.Println("\n" + where)

	test := exec.Command("go", append([]string{"test", "-json"}, args...)...)
	stream, err := test.StdoutPipe()
	if err == nil {
		test.Stderr = test.Stdout
		err = test.Start()
	}
	if err != nil {
		return errors.Join(err, log.Close())
	}
	var r results
	return errors.Join(r.follow(stream, log), test.Wait(), log.Close(), r.print(os.Stdout))
}

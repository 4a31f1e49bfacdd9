package changehub

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readmeBlocks(language string) (blocks []string) {
	pattern := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, match := range pattern.FindAllStringSubmatch(string(must(os.ReadFile("README.md"))), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func shell(t *testing.T, folder, script string, environment ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir, command.Env = folder, append(os.Environ(), environment...)
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, &stderr)
	}
	return string(stdout)
}

// runExample installs the package in a new module with those commands, and runs the README's example there.
func runExample(h *testHub, install string, environment ...string) {
	app, examples := h.t.TempDir(), readmeBlocks("go")
	loop := `package main
		import ("context"; "changehub")
		func loop(ctx context.Context, consumer *changehub.Consumer, invoice func(context.Context, changehub.Record) error) error {
		` + examples[1] + "return nil }"
	for name, text := range map[string]string{
		"main.go": strings.Replace(examples[0], "127.0.0.1:7440", h.address, 1),
		"loop.go": loop,
		"go.sum":  string(must(os.ReadFile("go.sum"))),
	} {
		ok(h.t, os.WriteFile(filepath.Join(app, name), []byte(text), 0o644))
	}
	equal(h.t, shell(h.t, app, "go mod init app\n"+install+"go run .", environment...), "create 1001 1299.50\n")
	equal(h.t, h.status("billing").Ledger.Acknowledged, 1)
}

func TestReadmeExampleFromACheckout(t *testing.T) {
	install := strings.Replace(readmeBlocks("sh")[0], "/path/to/changehub/clients/go", `"$PACKAGE"`, 1)
	runExample(startHub(t), install, "PACKAGE="+must(os.Getwd()))
}

func TestReadmeExampleFromGit(t *testing.T) {
	h, server := startHub(t), t.TempDir()
	// Git may use nothing but files, and finds the README's server in a folder.
	config := filepath.Join(server, "config")
	ok(t, os.WriteFile(config, []byte(`
		[user]
			name = test
			email = test@example.com
		[protocol]
			allow = never
		[protocol "file"]
			allow = always
		[url "file://`+server+`/"]
			insteadOf = https://git.example.com/
	`), 0o644))
	environment := []string{"GIT_CONFIG_GLOBAL=" + config, "PACKAGE=" + must(os.Getwd())}
	shell(t, server, `
		mkdir -p changehub.git/clients
		cp -R "$PACKAGE" changehub.git/clients/go
		cd changehub.git
		git init --quiet --initial-branch main
		git add .
		git commit --quiet --message test
	`, environment...)
	runExample(h, readmeBlocks("sh")[1], environment...)
}

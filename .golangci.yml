version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - predeclared
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,*testing.B,testing.TB" }]
        - name: early-return
        - name: empty-block
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
        - name: var-declaration
        - name: var-naming
    thelper:
      test: { begin: false }
      benchmark: { begin: false }
      tb: { name: false, begin: false }
  exclusions:
    # Leaves out the errors of Close, Flush, os.Remove and printing.
    presets: [std-error-handling]
    rules:
      # Triton chooses the exported names, and cgo writes the comparisons.
      - { path: cmd/libtriton/, text: "^(var-naming|dupSubExpr):", linters: [gocritic, revive] }

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/aloft/aloft]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

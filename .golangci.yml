version: "2"

linters:
  default: standard
  enable: [bodyclose, errorlint, gosec, misspell, revive, unconvert, unparam]
  settings:
    staticcheck:
      dot-import-whitelist: [github.com/ucpsig/ucpsig/internal/fixture]
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments: [{ allowedPackages: [github.com/ucpsig/ucpsig/internal/fixture] }]
  exclusions:
    rules:
      # Tests close bodies in helpers, and read, run and echo what they made themselves.
      - path: _test\.go|internal/fixture/
        linters: [bodyclose, gosec]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

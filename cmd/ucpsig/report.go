package main

import (
	"fmt"
	"strings"

	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

// A conclusion is what check or verify has found. Its exported fields are what --json prints.
type conclusion interface {
	passed() bool
	text() []byte
}

// conclude prints a conclusion, and ends the command with the exit status for it.
func (c *cli) conclude(result conclusion, asJSON bool) error {
	var err error
	if asJSON {
		err = c.writeJSON(result)
	} else {
		err = c.write(result.text())
	}
	if err != nil {
		return err
	}
	if !result.passed() {
		return errNo
	}
	return nil
}

// A messageReport is the verdict on a message or a checkout. It is a diagnose.Report with names for JSON.
type messageReport struct {
	Verified      bool            `json:"verified"`
	Code          signature.Code  `json:"code"`
	Cause         diagnose.Cause  `json:"cause"`
	Message       string          `json:"message"`
	Remedy        string          `json:"remedy"`
	Detail        string          `json:"detail,omitempty"`
	Profile       string          `json:"profile"`
	KeyID         string          `json:"key_id"`
	SignatureBase string          `json:"signature_base"`
	Steps         []diagnose.Step `json:"-"`
}

func (r messageReport) passed() bool { return r.Verified }

func (r messageReport) text() []byte {
	var out []byte
	for _, step := range r.Steps {
		mark := "FAIL"
		if step.Passed {
			mark = "ok"
		}
		out = fmt.Appendf(out, "%-4s  %s\n", mark, step.Name)
	}
	if r.SignatureBase != "" {
		out = append(out, "\nSignature base:\n"...)
		for line := range strings.SplitSeq(r.SignatureBase, "\n") {
			out = fmt.Appendf(out, "  %s\n", printable(line))
		}
	}
	out = append(out, '\n')
	out = appendRow(out, "Profile", r.Profile)
	out = appendRow(out, "Key", r.KeyID)
	out = appendResult(out, r.Verified, r.Code)
	out = appendRow(out, "Cause", string(r.Cause))
	out = appendRow(out, "Why", r.Message)
	out = appendRow(out, "Detail", r.Detail)
	return appendRow(out, "Remedy", r.Remedy)
}

func appendResult(out []byte, verified bool, code signature.Code) []byte {
	if verified {
		return appendRow(out, "Result", "verified")
	}
	return appendRow(out, "Result", "refused with "+string(code))
}

// appendRow adds a labelled line to a report, unless the value is empty.
func appendRow(out []byte, label, value string) []byte {
	if value == "" {
		return out
	}
	return fmt.Appendf(out, "%-8s %s\n", label+":", printable(value))
}

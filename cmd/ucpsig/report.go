package main

import (
	"fmt"
	"strings"

	"github.com/ucpsig/ucpsig/signature"
	"github.com/ucpsig/ucpsig/signature/diagnose"
)

func (c *cli) showReportJSON(r diagnose.Report) error {
	return c.writeJSON(struct {
		Verified      bool           `json:"verified"`
		Code          signature.Code `json:"code"`
		Cause         diagnose.Cause `json:"cause"`
		Message       string         `json:"message"`
		Remedy        string         `json:"remedy"`
		Detail        string         `json:"detail,omitempty"`
		Profile       string         `json:"profile"`
		KeyID         string         `json:"key_id"`
		SignatureBase string         `json:"signature_base"`
	}{r.Verified, r.Code, r.Cause, r.Message, r.Remedy, r.Detail, r.Profile, r.KeyID, r.SignatureBase})
}

func (c *cli) showReport(r diagnose.Report) error {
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
	verdict := "verified"
	if !r.Verified {
		verdict = "refused with " + string(r.Code)
	}
	out = append(out, '\n')
	for _, row := range [][2]string{
		{"Profile", r.Profile}, {"Key", r.KeyID}, {"Result", verdict},
		{"Cause", string(r.Cause)}, {"Why", r.Message}, {"Detail", r.Detail}, {"Remedy", r.Remedy},
	} {
		if row[1] != "" {
			out = fmt.Appendf(out, "%-8s %s\n", row[0]+":", printable(row[1]))
		}
	}
	return c.write(out)
}

// Package shop is the program that "ucpsig init merchant --program" writes: this folder's other
// files, as package main and with the settings in main.go changed. Here it has a name, so that
// the demo and the cluster example can run the same handlers. It is no part of the library's API.
package shop

var _ = main // it is called once the package is main

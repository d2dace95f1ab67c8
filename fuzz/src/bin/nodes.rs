#![cfg_attr(fuzzing, no_main)]

ochre_fuzz::program!(nodes);

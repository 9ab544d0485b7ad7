//! The CSV files of `--shapes`.

mod common;

/// What `bench --list` prints for a file, on standard output and standard error.
fn listed(file: &[u8], code: i32) -> [String; 2] {
    let folder = common::Folder::new();
    folder.write("shapes.csv", file);
    folder.run("bench --list --shapes shapes.csv", code)
}

#[test]
fn files_as_spreadsheets_save_them_read_alike() {
    let utf16 = "\u{feff}m\tn\tk\ta_t\tb_t\r\n1760\t16\t8\t1\t0\r\n".encode_utf16();
    let files = [
        b"m,n,k,a_t,b_t\n1760,16,8,1,0".to_vec(),
        "\u{feff}Shapes;;\r\n\r\nK; M; N; A T; B T; note\r\n8;1.760;16,0;TRUE;FALSE;x\r\n;;;;\r\n"
            .into(),
        b"m,n,k,a_t,b_t,\r\"1,760\",16.00,8,T,N,\r".to_vec(),
        b"m,n,k,a_t,b_t\n1.760E+03,1.6e1,8.000000000000000000e+00,1.00E+00,0.00E+00".to_vec(),
        b"layer;m;n;k;a_t;b_t\nmax pool;1,760E+03;16;8;1;0".to_vec(),
        utf16.flat_map(u16::to_le_bytes).collect(),
    ];
    for file in files {
        assert_eq!(listed(&file, 0)[0], "bf16 1760x16x8 rcc\n");
    }
    let ambiguous = &listed(b"m;n;k\n512,000;2;3", 1)[1];
    assert!(ambiguous.contains("thousands or decimals"), "{ambiguous}");
    assert_eq!(listed(b"m,n,k\n1,2,3\n", 0)[0], "bf16 1x2x3 rcr\n");
}

#[test]
fn a_word_alone_makes_no_row_a_summary() {
    for file in [
        "m,n,k,mode\n8,8,8,max",
        "name,m,n,k\nmean,8,8,8\nx,16,8,8",
        "name,m,n,k\nTotal,8,8,8",
        "name,m,n,k\nx,4,8,8\ntotal loss head,8,8,8\nsum,9,9,9",
        "m,n,k,pool\n8,8,8,avg\n8,8,8,avg\n16,8,4,max\n4,4,4,avg",
    ] {
        assert_eq!(listed(file.as_bytes(), 0)[0].lines().count(), file.lines().count() - 1);
    }
}

#[test]
fn bad_files_name_the_cause() {
    for (file, cause) in [
        ("1,2,3\n", "no line names the columns"),
        ("m,n,k\n", "no shape"),
        ("m,n,k,m\n1,2,3,4\n", "two columns are named m"),
        ("m,n,k\n1,2,3\n4,5\n", "line 3: k is \"\""),
        ("m,n,k\n1,760,2,3\n", "line 2: it has more cells"),
        ("m,n,k\n1.5,2,3\n", "m is \"1.5\""),
        ("m,n,k\n16.000,2,3\n", "m is \"16.000\""),
        ("m,n,k\n1,0,3\n", "n is \"0\""),
        ("m,n,k\n#REF!,2,3\n1,2,3\n", "m is \"#REF!\""),
        ("m,n,k\n1.7605E+03,2,3\n", "m is \"1.7605E+03\""),
        ("m,n,k\n1E+30,2,3\n", "m is \"1E+30\""),
        ("set,m,n,k,a_t,b_t\nx,1,2,3,0,0\nTotal,4355,8537,8416,1,1", "line 3: the row \"Total\""),
        ("set,m,n,k\nx,1,2,3\nx Total,1,2,3\ny,4,5,6", "line 3: the row \"x Total\""),
        ("m,n,k,note\n1,2,3,\n1,2,3,AVERAGE:", "line 3: the row \"AVERAGE:\""),
        ("x,m,n,k\na,1,2,3\nb,4,5,6\nSum of rows,5,7,9", "line 4: the row \"Sum of rows\""),
        ("x,m,n,k\na,1,2,3\nb,4,5,6\nMean,2.5,3.5,4.5", "line 4: the row \"Mean\""),
        ("x,m,n,k\na,1,5,3\nb,4,2,6\nMax,4,5,6", "line 4: the row \"Max\""),
        ("m,n,k,a_t\n1,2,3,1\n", "both a_t and b_t"),
        ("m,n,k,a_t,b_t\n1,2,3,2,0\n", "a_t is \"2\""),
    ] {
        let message = &listed(file.as_bytes(), 1)[1];
        assert!(message.contains(cause), "{message}");
    }
}
